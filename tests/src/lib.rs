//! The tests are in `tests/`, beside the Python ones that need jaxlib or several ranks.

#![forbid(unsafe_code)]
