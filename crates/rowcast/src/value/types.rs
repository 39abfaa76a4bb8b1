//! Column types and their many names.

use std::fmt;

use super::Value;

/// What a column's values are, whatever its type is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    /// `varchar`, `char`
    Text,
    /// `int`, `bigint`
    Integer,
    /// `float`
    Float,
    /// `bool`
    Bool,
    /// `uuid`
    Uuid,
    /// `timestamp`
    Timestamp,
    /// `date`
    Date,
    /// `time`
    Time,
    /// `nonetype`
    Null,
}

impl Class {
    pub(crate) fn is_temporal(self) -> bool {
        matches!(self, Class::Timestamp | Class::Date | Class::Time)
    }
}

/// A normalised column type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ColumnType {
    /// What the values are.
    pub class: Class,
    name: &'static str,
    length: Option<u32>,
}

/// Each normalised type, then its other names.
const NAMES: &[(Class, &str, &str)] = &[
    (
        Class::Text,
        "varchar",
        "str,string,text,char varying,character \
         varying,bytestring,blob,nodeid,expandednodeid,qualifiedname,qualifiedmame,localizedtext,\
         variant,datavalue,diagnosticinfo",
    ),
    (Class::Text, "char", "character,byte"),
    (
        Class::Integer,
        "int",
        "integer,int8,uint8,int16,uint16,int32,uint32,smallint,sbyte,statuscode",
    ),
    (Class::Integer, "bigint", "int64,uint64,long"),
    (Class::Float, "float", "float32,float64,real,double,double precision,decimal,numeric"),
    (Class::Bool, "bool", "boolean"),
    (Class::Uuid, "uuid", ""),
    (Class::Timestamp, "timestamp", "datetime"),
    (Class::Date, "date", ""),
    (Class::Time, "time", ""),
    (Class::Null, "nonetype", ""),
];

impl ColumnType {
    /// The type of text of any length.
    pub const VARCHAR: Self = Self { class: Class::Text, name: "varchar", length: None };
    pub(crate) const BIGINT: Self = Self { class: Class::Integer, name: "bigint", length: None };
    pub(crate) const FLOAT: Self = Self { class: Class::Float, name: "float", length: None };
    pub(crate) const TIMESTAMP: Self =
        Self { class: Class::Timestamp, name: "timestamp", length: None };

    /// Every name that a policy may give a type, in lower case.
    pub fn names() -> impl Iterator<Item = &'static str> {
        Self::by_name().map(|(name, _)| name)
    }

    fn by_name() -> impl Iterator<Item = (&'static str, Self)> {
        NAMES.iter().flat_map(|&(class, name, others)| {
            let names = [name].into_iter().chain(others.split_terminator(','));
            names.map(move |other| (other, Self { class, name, length: None }))
        })
    }

    /// Reads a type's name, in any letter case, with a length or a precision where SQL has one.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ").to_ascii_lowercase();
        let (name, sizes) = match text.split_once('(') {
            Some((name, rest)) => {
                let sizes = rest.strip_suffix(')')?.split(',').map(|size| size.trim().parse().ok());
                (name.trim_end(), sizes.collect::<Option<Vec<u32>>>()?)
            }
            None => (text.as_str(), Vec::new()),
        };
        let (_, found) = Self::by_name().find(|(known, _)| *known == name)?;
        match (name, sizes.as_slice()) {
            ("byte", []) => Some(Self { length: Some(1), ..found }),
            (_, []) | ("decimal" | "numeric", [_] | [_, _]) => Some(found),
            (_, &[length]) if name.contains("char") => Some(Self { length: Some(length), ..found }),
            _ => None,
        }
    }

    /// The type that a `*` column takes from a value. NULL gives none.
    #[inline]
    pub fn of(value: &Value<'_>) -> Option<Self> {
        let (class, name) = match value {
            Value::Null => return None,
            Value::Bool(_) => (Class::Bool, "bool"),
            Value::Int(_) => (Class::Integer, "bigint"),
            Value::Float(_) => (Class::Float, "float"),
            Value::Text(_) => (Class::Text, "varchar"),
            Value::Timestamp(_) => (Class::Timestamp, "timestamp"),
            Value::Date(_) => (Class::Date, "date"),
            Value::Time(_) => (Class::Time, "time"),
        };
        Some(Self { class, name, length: None })
    }
}

impl serde::Serialize for ColumnType {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for ColumnType {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Self::parse(&name).ok_or_else(|| serde::de::Error::custom("no such type"))
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)?;
        if let Some(length) = self.length {
            write!(f, "({length})")?;
        }
        Ok(())
    }
}
