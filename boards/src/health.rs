//! What may be holding this machine back, as far as Linux tells.

use std::fs;
use std::path::PathBuf;

use crate::Machine;
use crate::machine::read;

const PI_THROTTLING_CELSIUS: f32 = 80.0;

/// Clocks are those of the fastest core that is switched on, in MHz.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    pub governor: Option<String>,
    pub clock: Option<u32>,
    /// What the power mode or a thermal limit allows, and what the core can do.
    pub allowed_clock: Option<u32>,
    pub top_clock: Option<u32>,
    /// Cores that are present but switched off, as a Jetson's power modes do.
    pub offline_cores: usize,
    /// Of the hottest sensor, in degrees Celsius.
    pub temperature: Option<f32>,
    /// Whether heat, or on a Raspberry Pi a weak supply, is lowering the clock now.
    pub is_throttled: bool,
}

impl Machine {
    /// The devices of a class whose names start so.
    fn devices(&self, class: &str, start: &'static str) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(self.root.join("sys/class").join(class)).into_iter().flatten().flatten();
        entries.filter(move |entry| entry.file_name().to_string_lossy().starts_with(start)).map(|entry| entry.path())
    }

    pub fn health(&self) -> Health {
        let cores = || (0..).map(|core| self.core(core)).take_while(|core| core.is_dir());
        let number = |path: PathBuf| read(&path)?.parse::<u32>().ok();
        let is_offline = |core: &PathBuf| number(core.join("online")) == Some(0);
        let fastest = cores()
            .filter(|core| !is_offline(core))
            .map(|core| core.join("cpufreq"))
            .max_by_key(|core| number(core.join("cpuinfo_max_freq")))
            .unwrap_or_default();
        let clock = |name: &str| number(fastest.join(name)).map(|kilohertz| kilohertz / 1000);
        // A Jetson's PMIC always reads 100 degrees.
        let sensors = self
            .devices("thermal", "thermal_zone")
            .filter(|zone| read(&zone.join("type")).is_none_or(|kind| !kind.starts_with("PMIC")));
        let slows_clock = |device: &PathBuf| {
            read(&device.join("type")).is_some_and(|kind| kind.contains("freq") || kind.ends_with("-balanced"))
        };
        let temperature =
            sensors.filter_map(|zone| number(zone.join("temp"))).max().map(|thousandths| thousandths as f32 / 1e3);
        // A Raspberry Pi's firmware throttles without telling Linux. Its own file logs a kernel warning when it is read,
        // and the monitor that replaces that tells only of low voltage, so heat is judged by the temperature.
        let pi_monitor =
            self.devices("hwmon", "hwmon").find(|monitor| read(&monitor.join("name")).as_deref() == Some("rpi_volt"));
        let is_throttled_pi = pi_monitor.is_some_and(|monitor| {
            number(monitor.join("in0_lcrit_alarm")) > Some(0) || temperature >= Some(PI_THROTTLING_CELSIUS)
        });
        Health {
            governor: read(&fastest.join("scaling_governor")),
            clock: clock("scaling_cur_freq"),
            allowed_clock: clock("scaling_max_freq"),
            top_clock: clock("cpuinfo_max_freq"),
            offline_cores: cores().filter(is_offline).count(),
            temperature,
            is_throttled: self
                .devices("thermal", "cooling_device")
                .filter(slows_clock)
                .any(|device| number(device.join("cur_state")) > Some(0))
                || is_throttled_pi,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::tests::machine;

    #[test]
    fn clocks_heat_and_throttling_are_read_and_a_fan_is_no_throttle() {
        let mut files = vec![
            ("cpu0/cpufreq/cpuinfo_max_freq", "1800000"),
            ("cpu1/cpufreq/cpuinfo_max_freq", "2400000"),
            ("cpu1/cpufreq/scaling_max_freq", "1200000"),
            ("cpu1/cpufreq/scaling_cur_freq", "600000"),
            ("cpu1/cpufreq/scaling_governor", "powersave"),
            ("cpu2/online", "0"),
            ("cpu2/cpufreq/cpuinfo_max_freq", "2400000"),
            ("sys/class/thermal/thermal_zone0/temp", "81500"),
            ("sys/class/thermal/thermal_zone1/temp", "100000"),
            ("sys/class/thermal/thermal_zone1/type", "PMIC-Die"),
            ("sys/class/thermal/cooling_device0/cur_state", "2"),
            ("sys/class/thermal/cooling_device0/type", "pwm-fan"),
        ];
        let governor = Some("powersave".into());
        let temperature = Some(81.5);
        let [clock, allowed_clock, top_clock] = [600, 1200, 2400].map(Some);
        let expected =
            Health { governor, clock, allowed_clock, top_clock, offline_cores: 1, temperature, is_throttled: false };
        assert_eq!(machine(&files).1.health(), expected);
        files.push(("sys/class/thermal/cooling_device0/type", "cpufreq-cpu0"));
        assert!(machine(&files).1.health().is_throttled);
        assert_eq!(machine(&[]).1.health(), Health::default());
    }

    #[test]
    fn a_raspberry_pi_is_throttled_by_low_voltage_or_by_heat() {
        for (alarm, heat, is_throttled) in [("0", "60000", false), ("1", "60000", true), ("0", "82000", true)] {
            let files = [
                ("sys/class/hwmon/hwmon1/name", "rpi_volt"),
                ("sys/class/hwmon/hwmon1/in0_lcrit_alarm", alarm),
                ("sys/class/thermal/thermal_zone0/temp", heat),
            ];
            assert_eq!(machine(&files).1.health().is_throttled, is_throttled);
        }
    }
}
