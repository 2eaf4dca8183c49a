//! Loads a bitstream through the FPGA manager, with the clock and port widths that it needs.

use std::fs;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use vta_hw_config::{Config, FabricClock, Programming, SocField, SocSetting, files};

use crate::bitstream::{Bitstream, geometry_in_name};
use crate::board::with_encoding;
use crate::error::{BoardError, During, Result};
use crate::fabric::{Fabric, IdleRegisters};
use crate::kernel::Registers;
use crate::registers::{Location, map_physical};
use crate::spec::Spec;
use crate::state::{FABRIC, FIRMWARE, FPGA_MANAGER, Lock, Record};
use crate::system::Entry;
use crate::{System, probe};

/// The largest Zynq UltraScale+ takes under 50 MiB.
const MAX_BITSTREAM_BYTES: u64 = 256 << 20;
const IMAGE_NAME: &str = "vta-run.bin";
/// How far the clock may be off. The design's PLL passes the error on to the core.
const CLOCK_TOLERANCE: f64 = 0.02;
/// The design stays in reset until its PLL has locked, and nothing shows when that is.
const RESET_TIME: Duration = Duration::from_millis(10);

/// What a bitstream file cannot say about itself.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ProgramOptions {
    /// Its geometry. Without one, it is read from a name in upstream's form, or is the default.
    pub geometry: Option<Config>,
    /// Loads it even if its design is not named as VTA.
    pub force: bool,
}

/// What was loaded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Programmed {
    /// The board's name.
    pub board: String,
    /// The design's top module.
    pub design: String,
    /// The FPGA that it was built for.
    pub part: String,
    /// When it was built.
    pub built: String,
    /// The file's hash.
    pub sha256: String,
    /// Its geometry, and the encoding that it speaks.
    pub config: String,
    /// The clock that the SoC now gives the design's PLL.
    pub clock_mhz: f64,
}

impl System {
    /// Loads a `.bit` file into the board that `spec` names, and records that for [`System::open`].
    ///
    /// The fabric is then asked for its encoding, unless the spec states one.
    pub fn program(&self, spec: &str, path: &Path, options: ProgramOptions) -> Result<Programmed> {
        let in_file = |error: BoardError| BoardError {
            cause: format!("{}: {}", path.display(), error.cause),
            ..error
        };
        let bytes = files::read_bytes(path, MAX_BITSTREAM_BYTES)
            .map_err(|error| BoardError::usage(error.to_string(), "give a .bit file"))?;
        let bitstream = Bitstream::parse(&bytes).map_err(in_file)?;
        let spec = Spec::parse(self, spec)?;
        let board = &spec.target.name;
        self.require_soc(board, &spec.board.compatible)?;
        let programming = spec.board.programming.as_ref().ok_or_else(|| {
            let remedy = "load it with the vendor's tool, and add `:loaded` to the device";
            BoardError::usage(format!("a {board} cannot be programmed from here"), remedy)
        })?;
        require_fit(&bitstream, programming, options.force).map_err(in_file)?;
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        let geometry =
            choose_geometry(geometry_in_name(&file), options.geometry).map_err(in_file)?;
        let config = with_encoding(geometry, spec.encoding.unwrap_or(geometry.encoding()))?;
        let sha256 = format!("{:x}", Sha256::digest(&bytes));

        let _exclusive = Lock::exclusive(self, FABRIC, "the FPGA")?;
        let clock_mhz = self.load(&bitstream, programming)?;
        Record::write(self, (&file, &sha256), config, spec.encoding.is_some())?;
        let config = match spec.encoding {
            Some(_) => config,
            None => self.ask_encoding(&spec, config).map_err(|error| BoardError {
                cause: format!("the bitstream is loaded, but {}", error.cause),
                ..error
            })?,
        };
        Record::write(self, (&file, &sha256), config, true)?;
        Ok(Programmed {
            board: board.clone(),
            design: bitstream.module().into(),
            built: format!("{} {}", bitstream.date, bitstream.time),
            part: bitstream.part,
            sha256,
            config: config.to_string(),
            clock_mhz,
        })
    }

    /// Gives the clock's rate. What can fail without harm comes before the old design is given up.
    fn load(&self, bitstream: &Bitstream<'_>, programming: &Programming) -> Result<f64> {
        let manager = Entry(self.path(FPGA_MANAGER));
        let [flags, firmware] = ["flags", "firmware"].map(|attribute| manager.0.join(attribute));
        if !firmware.exists() {
            return Err(BoardError::new(
                format!("there is no {}", firmware.display()),
                "use Xilinx's kernel, as PYNQ and PetaLinux do, or load the bitstream by other \
                 means and add `:loaded` to the device",
            ));
        }
        let (divisors, clock_mhz) = self.clock_divisors(&programming.clock)?;
        self.store(&flags, "0")?;
        Record::erase(self)?;
        self.apply(divisors.iter().map(|(field, value)| ("clock divisor", field, *value)))?;
        self.apply(programming.before.iter().map(parts))?;

        let image = self.path(FIRMWARE).join(IMAGE_NAME);
        fs::create_dir_all(self.path(FIRMWARE)).during("create", &self.path(FIRMWARE))?;
        files::write_atomically(&image, &bitstream.image())
            .map_err(|error| BoardError::io("write", &image, &error.cause))?;
        let loaded = self.store(&firmware, IMAGE_NAME);
        fs::remove_file(&image).during("remove", &image)?;
        let state = manager.text("state")?;
        if state != "operating" {
            let cause = format!("the FPGA did not take the bitstream: its state is `{state}`");
            return Err(BoardError::new(
                cause,
                "check that it is for this board, and look in `dmesg`",
            ));
        }
        loaded?;
        self.apply(programming.after.iter().map(parts))?;
        std::thread::sleep(RESET_TIME);
        Ok(clock_mhz)
    }

    fn ask_encoding(&self, spec: &Spec, geometry: Config) -> Result<Config> {
        let location = Location::find(self, spec)?;
        let registers =
            IdleRegisters::map(self, spec, &location, IdleRegisters::lock(self, &location)?)?;
        with_encoding(
            geometry,
            probe::encoding(&mut Fabric::new(self, spec, registers)?, &geometry)?,
        )
    }

    fn read_field(&self, field: &SocField) -> Result<u32> {
        Ok(field.extract(map_physical(self, field.register(), 4)?.read(0)))
    }

    fn apply<'a>(
        &self,
        settings: impl Iterator<Item = (&'a str, &'a SocField, u32)>,
    ) -> Result<()> {
        for (name, field, value) in settings {
            let register = map_physical(self, field.register(), 4)?;
            if field.extract(register.read(0)) != value {
                register.write(0, field.insert(register.read(0), value));
            }
            if field.extract(register.read(0)) != value {
                return Err(BoardError::new(
                    format!(
                        "the {name} at {:#x} does not take the value {value}",
                        field.register()
                    ),
                    "the boot firmware has locked it: set it in the boot image instead",
                ));
            }
        }
        Ok(())
    }

    /// The divisors that come nearest to the clock's rate, and the rate that they give.
    fn clock_divisors(&self, clock: &FabricClock) -> Result<([(SocField, u32); 2], f64)> {
        let halved = clock.halver.as_ref().map(|field| self.read_field(field)).transpose()?;
        let pll_mhz = clock.reference_mhz * f64::from(self.read_field(&clock.multiplier)?)
            / if halved.is_some_and(|bit| bit != 0) { 2.0 } else { 1.0 };
        let [first, second] = clock.divisors;
        let rate = |(a, b): (u32, u32)| pll_mhz / f64::from(a) / f64::from(b);
        let error = |pair| (rate(pair) / clock.mhz - 1.0).abs();
        let pairs = (1..=second.max()).flat_map(|b| (1..=first.max()).map(move |a| (a, b)));
        match pairs.min_by(|&one, &other| error(one).total_cmp(&error(other))) {
            Some((a, b)) if error((a, b)) <= CLOCK_TOLERANCE => {
                Ok(([(first, a), (second, b)], rate((a, b))))
            }
            _ => Err(BoardError::new(
                format!("no divisors make {} MHz of this board's {pll_mhz:.1} MHz PLL", clock.mhz),
                "give its crystal as reference_mhz in a target file",
            )),
        }
    }
}

fn parts(setting: &SocSetting) -> (&str, &SocField, u32) {
    (&setting.name, &setting.field, setting.value)
}

fn require_fit(bitstream: &Bitstream<'_>, programming: &Programming, force: bool) -> Result<()> {
    if !bitstream.is_for(&programming.part) {
        let cause =
            format!("it is for part {}, but this board has a {}", bitstream.part, programming.part);
        Err(BoardError::usage(cause, "get or build the bitstream for this board"))
    } else if bitstream.is_partial() {
        Err(BoardError::usage("it is a partial bitstream", "give one for the whole FPGA"))
    } else if !force && !bitstream.module().to_lowercase().contains("vta") {
        Err(BoardError::usage(
            format!(
                "its design is `{}`, and reading VTA's registers in another design can stop the board",
                bitstream.module()
            ),
            "add --force if it does hold VTA",
        ))
    } else {
        Ok(())
    }
}

fn choose_geometry(named: Option<Config>, given: Option<Config>) -> Result<Config> {
    match (named, given) {
        (Some(named), Some(given)) if !named.same_geometry(&given) => Err(BoardError::usage(
            format!("its name says {named}, but the configuration says {given}"),
            "correct the configuration, or rename the file",
        )),
        _ => Ok(given.or(named).unwrap_or_default()),
    }
}
