use crate::format::{Format, Referenced};
pub(crate) struct Protobuf(String);
impl Protobuf { pub(crate) fn serialized(&self) -> String { todo!() } }
impl Format for Protobuf {
    fn parse(_: &str, _: &[Referenced]) -> Result<Self, String> { todo!() }
    fn text(&self) -> &str { todo!() }
    fn canonical(&self) -> String { todo!() }
    fn normalized(&self) -> String { todo!() }
    fn weight(&self) -> usize { todo!() }
    fn breaks(&self, _: &Self) -> Vec<String> { todo!() }
    fn record_name(&self, _: &[u8]) -> Result<String, String> { todo!() }
    fn validate(&self, _: &[u8]) -> Result<(), String> { todo!() }
    fn decode(&self, _: &[u8]) -> Result<String, String> { todo!() }
    fn encode(&self, _: &str, _: Option<&str>) -> Result<Vec<u8>, String> { todo!() }
}
