mod compatibility;
mod hostile;
mod records;
mod support;
mod text;
