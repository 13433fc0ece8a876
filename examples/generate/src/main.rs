//! Streams text from a language model, whose cache is state. It always takes the likeliest token.
//!
//! ```sh
//! edge-run compile model.onnx -o model.edge --state 'present.*=past_key_values.*' \
//!     --dim new=1..64 --dim past=0..1024 --dim total=1..1024
//! cargo run --release -- model.edge tokenizer.json 'Once upon a time' 100
//! ```
//!
//! The dimensions have the names that the export gave them.

use std::io::{self, Write};
use std::time::Instant;

use edge_engine::{Model, Pool, Session};
use tokenizers::{DecodeOptions, EncodeOptions, Result};

const STOPS: [&str; 3] = ["<|endoftext|>", "<|im_end|>", "</s>"];

struct Generator {
    session: Session,
    /// The most tokens in one run.
    longest_run: usize,
    /// Some exports work the positions out for themselves.
    takes_positions: bool,
}

impl Generator {
    fn new(model: &Model) -> Result<Self> {
        if model.states().is_empty() {
            return Err("the model has no state: compile it with --state".into());
        }
        let inputs = model.inputs();
        let named = |name: &str| inputs.iter().find(|input| input.name == name);
        let longest_run =
            named("input_ids").and_then(|ids| ids.largest_shape.last()).ok_or("the model has no input_ids")?;
        let mut session = model.session(&Pool::new()?)?;
        session.touch_memory();
        Ok(Self { session, longest_run: *longest_run, takes_positions: named("position_ids").is_some() })
    }

    fn fill(&mut self, input: &str, values: impl ExactSizeIterator<Item = usize>) -> Result<()> {
        self.session.set_shape(input, &[1, values.len()])?;
        for (place, value) in self.session.input(input)?.as_mut_slice::<i64>()?.iter_mut().zip(values) {
            *place = value as i64;
        }
        Ok(())
    }

    /// Appends tokens to what the model has seen, and returns the next. It allocates nothing.
    fn next_after(&mut self, tokens: &[u32]) -> Result<u32> {
        for tokens in tokens.chunks(self.longest_run) {
            let past = self.session.state_length();
            let total = past + tokens.len();
            self.fill("input_ids", tokens.iter().map(|&token| token as usize))?;
            self.fill("attention_mask", std::iter::repeat_n(1, total))?;
            if self.takes_positions {
                self.fill("position_ids", past..total)?;
            }
            self.session.run()?;
        }
        let logits = self.session.output("logits")?;
        let vocabulary = logits.shape().last().copied().unwrap_or(1).max(1);
        let last = logits.as_slice::<f32>()?.rchunks(vocabulary).next().unwrap_or_default();
        let best = (0..).zip(last).max_by(|a, b| a.1.total_cmp(b.1));
        Ok(best.ok_or("the model gave no logits")?.0)
    }
}

fn main() -> Result<()> {
    const USAGE: &str = "usage: generate MODEL.edge tokenizer.json PROMPT MOST_TOKENS";
    let [model, tokenizer, prompt, most]: [String; 4] =
        std::env::args().skip(1).collect::<Vec<_>>().try_into().or(Err(USAGE))?;
    let most: u32 = most.parse()?;
    let tokenizer = tokenizers::from_file(&tokenizer)?;
    let stops = STOPS.map(|stop| tokenizer.token_to_id(stop));
    let prompt = tokenizer.encode(prompt.as_str(), &EncodeOptions::default()).wait()?[0].ids().to_vec();
    if prompt.is_empty() {
        return Err("the prompt is empty".into());
    }
    let mut generator = Generator::new(&Model::open(model)?)?;
    let mut token = generator.next_after(&prompt)?;
    let mut text = tokenizer.decode_stream(prompt, DecodeOptions::default());
    let mut out = io::stdout().lock();
    let start = Instant::now();
    let mut count = 0;
    while count < most && !stops.contains(&Some(token)) {
        write!(out, "{}", text.step(&[token])?.unwrap_or_default())?;
        out.flush()?;
        token = generator.next_after(&[token])?;
        count += 1;
    }
    writeln!(out)?;
    eprintln!("{count} tokens, {:.1} a second", f64::from(count) / start.elapsed().as_secs_f64());
    Ok(())
}
