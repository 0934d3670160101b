//! Extracts the code blocks from a Markdown page.

/// Returns the fenced blocks that name a language. They must match `languages`, so that a new block
/// cannot go untested.
#[track_caller]
pub fn blocks<const N: usize>(page: &'static str, languages: [&str; N]) -> [&'static str; N] {
    let fenced = page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let (found, code): (Vec<_>, Vec<_>) = fenced.filter(|(name, _)| !name.is_empty()).unzip();
    assert_eq!(found, languages);
    code.try_into().unwrap()
}
