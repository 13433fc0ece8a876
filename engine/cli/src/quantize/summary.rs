//! What `edge-run quantize` prints.

use std::io::{self, Write};

use edge_engine::tooling::{Outcome, Report};
use serde_json::json;

use crate::calibration::Samples;
use crate::text;

pub struct Summary<'a> {
    pub outcome: &'a Outcome,
    pub samples: &'a Samples,
    pub threads: usize,
}

impl Summary<'_> {
    fn wild_files(&self, report: &Report) -> Vec<String> {
        report.wild.iter().map(|&sample| self.samples.files[0][sample].path.to_string_lossy().into()).collect()
    }

    pub fn json(&self) -> serde_json::Value {
        let Outcome { bytes, float_bytes, layers, tables, weight_error, kept, report } = self.outcome;
        let kept = kept.iter().map(|kept| json!({ "node": kept.name, "damage": kept.damage, "multiply_adds": kept.multiply_adds, "weights": kept.weights }));
        let mut all = json!({
            "samples": self.samples.count(),
            "skipped_files": self.samples.skipped,
            "bytes": { "float": float_bytes, "quantized": bytes.len() },
            "threads": self.threads,
            "layers": layers,
            "tables": tables,
            "weight_error": weight_error,
            "kept": kept.collect::<Vec<_>>(),
        });
        let Some(report) = report else { return all };
        let outputs = report.outputs.iter().map(|output| {
            json!({
                "name": output.name,
                "error": output.error,
                "same_shapes": output.same_shapes,
                "same_best": output.same_best,
                "elements": { "float": output.elements[0], "quantized": output.elements[1] },
            })
        });
        all["outputs"] = outputs.collect();
        all["compared_samples"] = report.samples.into();
        all["held_back"] = report.are_held_back.into();
        all["wild_files"] = self.wild_files(report).into();
        all["latency_ms"] = json!({ "float": report.milliseconds[0], "quantized": report.milliseconds[1] });
        all
    }

    fn write_comparison(&self, out: &mut impl Write, report: &Report) -> io::Result<()> {
        let samples = text::counted(self.samples.count(), "sample");
        writeln!(out, "calibrated   on {samples}; skipped {}", text::counted(self.samples.skipped, "other file"))?;
        for file in self.wild_files(report) {
            writeln!(out, "left out     {}, whose values are far beyond the others'", text::name(&file))?;
        }
        let which = if report.are_held_back {
            "held back from calibration"
        } else {
            "that it was calibrated on, since there are so few"
        };
        writeln!(out, "judged       on {} {which}", text::counted(report.samples, "sample"))?;
        let [before, after] = report.milliseconds;
        writeln!(
            out,
            "latency      {after:.2} ms, from {before:.2}, on {} of this machine",
            text::counted(self.threads, "thread")
        )?;
        for output in &report.outputs {
            write!(out, "output       {}: error {:.1}% of its spread", text::name(&output.name), 100.0 * output.error)?;
            let [float, quantized] = output.elements;
            match output.same_best {
                _ if output.same_shapes < report.samples => {
                    writeln!(out, ", and {quantized} values where the float model has {float}")?
                }
                Some(same) => writeln!(out, ", and the same best in {same} of {}", report.samples)?,
                None => writeln!(out)?,
            }
        }
        Ok(())
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let Outcome { bytes, float_bytes, layers, tables, weight_error, kept, report } = self.outcome;
        writeln!(out, "size         {}, from {}", text::bytes(bytes.len()), text::bytes(*float_bytes))?;
        match report {
            Some(report) => self.write_comparison(out, report)?,
            None => {
                writeln!(out, "judged       not at all: with --calibration, it rounds better and compares the outputs")?
            }
        }
        write!(out, "quantized    {} of {}", layers - kept.len(), text::counted(*layers, "layer"))?;
        match weight_error {
            Some(error) => {
                writeln!(out, " and {}, whose weights moved by {:.1}%", text::counted(*tables, "table"), 100.0 * error)?
            }
            None => writeln!(out)?,
        }
        for kept in kept {
            let damage = kept.damage.map_or(String::new(), |share| format!("{:.0}% of the damage, ", 100.0 * share));
            let work = 100.0 * kept.multiply_adds;
            let weights = 100.0 * kept.weights;
            writeln!(
                out,
                "kept float   {}: {damage}{work:.1}% of the multiply-adds, {weights:.1}% of the weights",
                text::name(&kept.name)
            )?;
        }
        Ok(())
    }
}
