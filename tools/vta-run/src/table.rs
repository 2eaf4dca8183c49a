//! Aligned columns of text.

/// Lays out rows of cells. Columns for which `is_number` holds are aligned to the right. A row
/// with fewer cells than the first ends in a remark, which belongs to no column.
pub(crate) fn aligned<Cell: AsRef<str>>(
    rows: &[impl AsRef<[Cell]>],
    is_number: impl Fn(usize) -> bool,
) -> String {
    let mut widths = vec![0; rows.first().map_or(0, |row| row.as_ref().len())];
    let split = |row: usize, columns: usize| {
        let cells = rows[row].as_ref();
        cells.split_at(if cells.len() < columns { cells.len().saturating_sub(1) } else { columns })
    };
    for row in 0..rows.len() {
        let (cells, _) = split(row, widths.len());
        for (width, cell) in widths.iter_mut().zip(cells) {
            *width = cell.as_ref().chars().count().max(*width);
        }
    }
    let line = |row| {
        let (cells, remark) = split(row, widths.len());
        let padded = cells.iter().zip(&widths).enumerate().map(|(column, (cell, width))| {
            let (cell, gap) = (cell.as_ref(), " ".repeat(width - cell.as_ref().chars().count()));
            if is_number(column) { format!("{gap}{cell}  ") } else { format!("{cell}{gap}  ") }
        });
        (padded.collect::<String>() + remark.first().map_or("", Cell::as_ref)).trim_end().to_owned()
    };
    (0..rows.len()).map(line).collect::<Vec<_>>().join("\n")
}

/// Rows under a heading. The first `words` columns are words, and the rest are numbers.
pub(crate) fn table<const N: usize>(
    heading: [&str; N],
    words: usize,
    rows: &[[String; N]],
) -> String {
    aligned(&[&[heading.map(String::from)], rows].concat(), |column| column >= words)
}
