// A small plant that several tests share.

import { jsonLines } from "./project.js";

export const FILE = "policies/pumps.json";

/** Its comments and its uneven layout must outlast every edit. It has text beyond ASCII, which shifts byte offsets. */
export const POLICY = `// Pumps of the Süd hall 🏭
{"mapping": {
    "id": "pumps", "dbms": "plant",   "table": "pumps",
    "schema": {
        "at":   {"type": "timestamp", "bring": "[at]"},
        # as on the nameplate
        "pump": {"type": "varchar",   "bring": "[pump]"},

        "bar":  {"type": "float",     "bring": "[bar]"}  // gauge pressure
    }
}}
`;

export const READINGS = [
  { at: "2026-03-10 08:00:00", pump: "p1", bar: 2.5, volts: 230, amps: 2, note: "oiled" },
  { at: "2026-03-10 08:01:00", pump: "p2", bar: 4.5, volts: 400, amps: 3 },
  { at: "2026-03-10 08:02:00", pump: "p1", bar: 3.5, volts: 231, amps: 4 },
];

export const MESSAGES = READINGS.map((reading) => [`hall/${reading.pump}/state`, reading]);

export function pumpProject(project, readings = READINGS) {
  project.usePolicy(FILE, POLICY);
  project.write("pumps.jsonl", jsonLines(readings));
}
