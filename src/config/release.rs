//! A release of Debezium, whose records and defaults differ from those of others.

use std::fmt;
use std::str::FromStr;

/// The major and the minor number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub u8, pub u8);

impl Release {
    pub const OLDEST: Release = Release(1, 5);
    pub const NEWEST: Release = Release(3, 7);
}

/// Reads "2.5" or "2.5.4.Final".
impl FromStr for Release {
    type Err = String;

    fn from_str(text: &str) -> Result<Release, String> {
        let mut numbers = text.trim().split('.').map(|number| number.parse().ok());
        let release = numbers
            .next()
            .flatten()
            .zip(numbers.next().flatten())
            .map(|(major, minor)| Release(major, minor));
        release.filter(|it| (Release::OLDEST..=Release::NEWEST).contains(it)).ok_or_else(|| {
            format!("write a release from {} to {}, such as 2.5", Release::OLDEST, Release::NEWEST)
        })
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}
