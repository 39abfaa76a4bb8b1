// What the server answers. Its files in src/api/ have the same names.

/**
 * @typedef {{address: string, isConnected: boolean, failure: string | null}} Broker
 * @typedef {{name: string, ids: string[], isBroken: boolean}} PolicyFile
 * @typedef {{folder: string, problem: string | null, policies: PolicyFile[], broker: Broker | null, topics: number,
 *   hasInputs: boolean, isStoring: boolean, ready: {id: string, description: string | null}[], types: string[]}} Overview
 *
 * @typedef {{path: string, label: string, depth: number, isTopic: boolean, isOpen: boolean | null, topics: number,
 *   untaken: number, rejected: number, messages: number, rate: number, policies: string[], more: number}} TopicRow
 * @typedef {{rows: TopicRow[], found: number, topics: number, messages: number, rate: number, untaken: number,
 *   leftOut: number}} Topics
 * @typedef {string | number} Step
 * @typedef {{step: Step | null, kind: string, text: string, children: Branch[], more: number}} Branch
 * @typedef {{topic: string | null, received: number, format: string, bytes: number, raw: string, trees: Branch[],
 *   fault: string | null}} Message
 * @typedef {{count: number, rate: number, isTaken: boolean, policies: string[], reject: string | null,
 *   messages: Message[]}} Topic
 * @typedef {{id: string, isReady: boolean, format: string, filters: string[], topics: number}} Suggestion
 *
 * @typedef {{name: string | null, path: string, text: string, version: string | null, filters: string[]}} PolicyDocument
 * @typedef {{policy: string | null, code: string, column: string | null}} Cause
 * @typedef {{kind: string, cause?: Cause, name?: string}} Source
 * @typedef {[number, number]} Span
 * @typedef {[Span, string]} Token
 * @typedef {{isError: boolean, message: string, help: string | null, span: Span | null, line: number | null}} Problem
 * @typedef {{name: string, span: Span, fields: Record<string, string> | null}} ColumnForm
 * @typedef {{id: string, span: Span, settings: Record<string, string>, columns: ColumnForm[]}} PolicyForm
 * @typedef {{name: string, isNumber: boolean, declared?: string | null}} Column
 * @typedef {(string | null)[]} Cells
 * @typedef {{name: string, columns: Column[], count: number, rows: {origin: Span | null, cells: Cells}[]}} RowTable
 * @typedef {{code: string, column: string | null, message: string, help: string, count: number,
 *   sample: number | null}} RejectCause
 * @typedef {{tables: RowTable[], rows: number, rejected: number, causes: RejectCause[],
 *   skips: Record<string, number>}} Results
 * @typedef {{tokens: Token[], problems: Problem[], policies: PolicyForm[] | null, picked: [Step[], string][],
 *   levels: [number, string][], samples: number, results: Results | null}} Preview
 * @typedef {{policy: string | null, column: string, path: string | null, raw: string | null, acted?: string | null,
 *   operands: [string, string | null][]}} Origin
 *
 * @typedef {{name: string, role: string, isFloat: boolean}} StoredColumn
 * @typedef {{dbms: string, table: string, sqlName: string, rows: number | null, files: number | null,
 *   columns: StoredColumn[]}} StoredTable
 * @typedef {{columns: Column[], rows: Cells[], hasMore: boolean, millis: number, sql: string, first: number}} Page
 * @typedef {{series: string, column: string, points: [number, number, number][]}} Line
 * @typedef {{span: Span | null, pixels: number, lines: Line[], hasMore: boolean, rows: number}} Chart
 *
 * @typedef {{cause: Cause, count: number, first: number, last: number, message: string, help: string,
 *   topic: string | null, payload: string, file: string | null}} RejectGroup
 * @typedef {{isRunning: boolean, isReady: boolean, seconds: number, failure: string | null, problems: string[],
 *   backlogBytes: number, commitMillis: number | null, history: Span[], messages: number, rows: number, rejects: number,
 *   tables: {dbms: string, table: string, rows: number}[], silentCount: number,
 *   silent: {topic: string, usual: number, since: number}[], stores: string[], command: string,
 *   needsPassword: boolean, unit: string}} Status
 */

/**
 * @typedef {object} View
 * @property {HTMLElement} element
 * @property {() => Promise<void>} refresh Called when it is shown, and each second while it is.
 */

export {};
