mod compatibility;
mod helpers;
mod limits;
mod logical;
mod records;
mod schemas;
