//! Chooses a union's branch: the first that encodes the value without loss, or else the first that
//! accepts it.
//!
//! Branches are tried by encoding with them. Nested unions would make that exponential, so the
//! choice for an object is cached while an outer union may read the object again. Each branch in
//! the schema is then tried at most once on each object.

use std::collections::HashMap;

use super::encoder::{Encoder, mismatch};
use super::json::Kind;
use super::mismatch::{EncodeError, Step};
use super::node::{NodeId, Union};
use super::scalar::Fit;
use super::wire::write_long;

/// Maps a union and an offset in the text to the chosen branch or, if none fits, the closest one.
pub(super) type Choices = HashMap<(NodeId, usize), usize, foldhash::fast::RandomState>;

impl Encoder<'_, '_> {
    pub fn union(&mut self, id: NodeId, union: &Union, kind: Kind) -> Result<(), EncodeError> {
        match union.candidates[kind as usize][..] {
            [] => Err(mismatch(id, kind.described())),
            [only] => self.branch(union, only),
            _ => self.choose_branch(id, union, kind).map_err(|error| match error {
                EncodeError::Mismatch { found, .. } if kind != Kind::Object => mismatch(id, found),
                EncodeError::Mismatch { .. } => {
                    self.scratch.path.push(Step::ClosestBranch);
                    error
                }
                _ => error,
            }),
        }
    }

    #[inline]
    fn branch(&mut self, union: &Union, position: usize) -> Result<(), EncodeError> {
        write_long(position as i64, self.out);
        self.value(union.branches[position])
    }

    fn choose_branch(&mut self, id: NodeId, union: &Union, kind: Kind) -> Result<(), EncodeError> {
        let place = (id, self.reader.offset());
        if let Some(&position) = self.scratch.choices.get(&place) {
            return self.branch(union, position);
        }
        let (outer_fit, outer_is_trying) = (self.fit, self.is_trying_branches);
        self.is_trying_branches = true;
        let best = self.try_branches(union, &union.candidates[kind as usize]);
        (self.fit, self.is_trying_branches) = (outer_fit, outer_is_trying);
        let (position, written) = best?;
        if outer_is_trying && kind == Kind::Object {
            self.scratch.choices.insert(place, position);
        }
        if written { Ok(()) } else { self.branch(union, position) }
    }

    /// Returns the best branch, and whether it is already written. Only a lossless branch is.
    fn try_branches(
        &mut self,
        union: &Union,
        candidates: &[usize],
    ) -> Result<(usize, bool), EncodeError> {
        let (reader, start) = (self.reader, self.out.len());
        let mut first_lossy = None;
        let (mut closest, mut furthest) = (candidates[0], 0);
        for &position in candidates {
            self.fit = Fit::Exact;
            match self.branch(union, position) {
                Ok(()) if self.fit == Fit::Exact => return Ok((position, true)),
                Ok(()) => first_lossy = first_lossy.or(Some(position)),
                Err(EncodeError::Mismatch { .. }) => {
                    if self.reader.offset() > furthest {
                        (closest, furthest) = (position, self.reader.offset());
                    }
                    self.scratch.path.clear();
                }
                Err(error) => return Err(error),
            }
            self.reader = reader;
            self.out.truncate(start);
        }
        Ok((first_lossy.unwrap_or(closest), false))
    }
}
