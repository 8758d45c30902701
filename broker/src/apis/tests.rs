use super::table::APIS;

#[test]
fn the_manual_gives_the_permissions_that_each_row_states() {
    let manual = include_str!("../../../docs/security.md").split("\n| API | needs |\n").nth(1).unwrap();
    let rows: Vec<_> = manual.lines().map_while(|row| row.strip_prefix('|')?.split_once('|')).collect();
    for api in APIS {
        let row = rows.iter().find(|(names, _)| names.split(',').any(|name| name.trim() == api.name));
        let needs = row.unwrap_or_else(|| panic!("{} has no row", api.name)).1;
        assert_eq!(needs.matches(" on ").count(), api.access.permissions().len(), "{}", api.name);
        for (operation, resource) in api.access.permissions() {
            assert!(needs.contains(&format!(" {operation:?} on {resource:?}")), "{}", api.name);
        }
    }
}
