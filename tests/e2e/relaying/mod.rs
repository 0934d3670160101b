//! From a committed row to a record, and what stands in the way.
