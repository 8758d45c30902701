mod compatibility;
mod helpers;
mod limits;
mod records;
mod schemas;
