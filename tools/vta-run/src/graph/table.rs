//! Aligned columns of text.

/// Lays out rows under a heading. The first `left` columns are words, and the rest are numbers.
pub(super) fn table<const N: usize>(
    heading: [&str; N],
    left: usize,
    rows: &[[String; N]],
) -> String {
    let heading = heading.map(String::from);
    let lines = || std::iter::once(&heading).chain(rows);
    let widths: [usize; N] = std::array::from_fn(|column| {
        lines().map(|row| row[column].chars().count()).fold(0, usize::max)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            if column < left { format!("{cell:<width$}") } else { format!("{cell:>width$}") }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    lines().map(line).collect::<Vec<_>>().join("\n")
}
