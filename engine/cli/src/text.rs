//! Text for a terminal.

/// A name from a model or a file, which must not be able to move the cursor or start a line.
pub fn name(text: &str) -> String {
    let is_hidden =
        |letter: char| letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .map(|letter| if is_hidden(letter) { letter.escape_default().collect() } else { letter.to_string() })
        .collect()
}

/// As [`name`], for text that has lines of its own.
pub fn message(text: &str) -> String {
    text.lines().map(name).collect::<Vec<_>>().join("\n")
}

pub fn class(labels: &[String], class: usize) -> String {
    labels.get(class).map_or_else(|| format!("class {class}"), |label| name(label))
}

pub fn bytes(bytes: usize) -> String {
    match bytes {
        ..1024 => format!("{bytes} B"),
        1024..0x10_0000 => format!("{:.1} KiB", bytes as f64 / 1024.0),
        _ => format!("{:.1} MiB", bytes as f64 / 1024.0 / 1024.0),
    }
}

pub fn shape(shape: &[usize]) -> String {
    if shape.is_empty() { "scalar".into() } else { shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x") }
}

/// `1 thread`, `2 threads`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
