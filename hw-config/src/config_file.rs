//! Upstream's `vta_config.json`.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use crate::{Config, ConfigError, files};

/// Keys that tools write and that follow from the others or describe no geometry.
const IGNORED_KEYS: [&str; 2] = ["LOG_OUT_BUFF_SIZE", "LOG_AXI_BITS"];

/// What a `vta_config.json` says.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConfigFile {
    /// The geometry and encoding.
    pub config: Config,
    /// `TARGET`: the name of a preset or, in some tools' files, a free label.
    pub target: Option<String>,
}

impl ConfigFile {
    /// Reads a file.
    pub fn load(path: &Path) -> Result<ConfigFile, ConfigError> {
        ConfigFile::from_json(&files::read_text(path, files::MAX_SETTINGS_BYTES)?)
            .map_err(|cause| ConfigError::InFile { path: path.into(), cause: Box::new(cause) })
    }

    /// Reads a file's text. Missing keys take upstream's defaults.
    pub fn from_json(text: &str) -> Result<ConfigFile, ConfigError> {
        let object =
            serde_json::from_str(text).map_err(|error| ConfigError::Syntax(error.to_string()))?;
        ConfigFile::from_object(&object)
    }

    /// Reads a parsed object. Keys may be in any letter case, and numbers may be quoted.
    pub fn from_object(object: &Map<String, Value>) -> Result<ConfigFile, ConfigError> {
        let mut keys = BTreeMap::new();
        for (key, value) in object {
            if keys.insert(key.trim().to_ascii_uppercase(), value).is_some() {
                return Err(ConfigError::key(key, "is given twice".into()));
            }
        }
        let mut text = |key| match keys.remove(key) {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text.clone())),
            Some(other) => Err(ConfigError::key(key, format!("{other} is not a string"))),
        };
        let target = text("TARGET")?;
        let encoding =
            text("HW_VER")?.map(|version| version.parse()).transpose()?.unwrap_or_default();

        let mut log =
            |key, default| keys.remove(key).map_or(Ok(default), |value| logarithm(key, value));
        let default = Config::default();
        let log_block = log("LOG_BLOCK", default.log_block_in)?;
        let log_inp_width = log("LOG_INP_WIDTH", default.log_inp_width)?;
        let config = Config {
            encoding,
            log_inp_width,
            log_wgt_width: log("LOG_WGT_WIDTH", default.log_wgt_width)?,
            log_acc_width: log("LOG_ACC_WIDTH", default.log_acc_width)?,
            log_out_width: log("LOG_OUT_WIDTH", log_inp_width)?,
            log_batch: log("LOG_BATCH", default.log_batch)?,
            log_block_in: log("LOG_BLOCK_IN", log_block)?,
            log_block_out: log("LOG_BLOCK_OUT", log_block)?,
            log_uop_buff_size: log("LOG_UOP_BUFF_SIZE", default.log_uop_buff_size)?,
            log_inp_buff_size: log("LOG_INP_BUFF_SIZE", default.log_inp_buff_size)?,
            log_wgt_buff_size: log("LOG_WGT_BUFF_SIZE", default.log_wgt_buff_size)?,
            log_acc_buff_size: log("LOG_ACC_BUFF_SIZE", default.log_acc_buff_size)?,
            ..default
        };
        if let Some(unknown) = keys.keys().find(|key| !IGNORED_KEYS.contains(&key.as_str())) {
            let known: Vec<String> = default.to_object().into_iter().map(|(key, _)| key).collect();
            return Err(ConfigError::key(
                unknown,
                format!("unknown key; expected TARGET, {}", known.join(", ")),
            ));
        }
        Ok(ConfigFile { config: config.validated()?, target })
    }
}

fn logarithm(key: &str, value: &Value) -> Result<u8, ConfigError> {
    let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().into());
    let number =
        text.strip_suffix(".0").unwrap_or(&text).parse().ok().filter(|&number| number < 32);
    number.ok_or_else(|| {
        ConfigError::key(key, format!("{value} is not a base-2 logarithm from 0 to 31"))
    })
}

impl Config {
    /// Reads the text of a `vta_config.json`. [`ConfigFile`] also keeps its `TARGET`.
    pub fn from_json(text: &str) -> Result<Config, ConfigError> {
        ConfigFile::from_json(text).map(|file| file.config)
    }

    /// The keys of a `vta_config.json`, with derived ones only where they differ from upstream's.
    pub fn to_object(&self) -> Map<String, Value> {
        let mut keys = vec![
            ("LOG_INP_WIDTH", self.log_inp_width),
            ("LOG_WGT_WIDTH", self.log_wgt_width),
            ("LOG_ACC_WIDTH", self.log_acc_width),
            ("LOG_BATCH", self.log_batch),
            ("LOG_BLOCK", self.log_block_in),
            ("LOG_UOP_BUFF_SIZE", self.log_uop_buff_size),
            ("LOG_INP_BUFF_SIZE", self.log_inp_buff_size),
            ("LOG_WGT_BUFF_SIZE", self.log_wgt_buff_size),
            ("LOG_ACC_BUFF_SIZE", self.log_acc_buff_size),
        ];
        if self.log_block_out != self.log_block_in {
            keys.push(("LOG_BLOCK_OUT", self.log_block_out));
        }
        if self.log_out_width != self.log_inp_width {
            keys.push(("LOG_OUT_WIDTH", self.log_out_width));
        }
        let mut object = Map::from_iter([("HW_VER".into(), self.encoding.to_string().into())]);
        object.extend(keys.into_iter().map(|(key, value)| (key.into(), value.into())));
        object
    }
}

impl Serialize for Config {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_object().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Config, D::Error> {
        let file = ConfigFile::from_object(&Map::deserialize(deserializer)?);
        file.map(|file| file.config).map_err(serde::de::Error::custom)
    }
}
