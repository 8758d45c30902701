resource "aws_iam_role" "role" {
  for_each           = local.needs
  name               = "${var.role_prefix}-${each.key}"
  assume_role_policy = local.trust[each.key]
  tags               = var.tags
}

resource "aws_iam_role_policy" "store" {
  for_each = local.needs
  name     = "store"
  role     = aws_iam_role.role[each.key].id
  policy   = local.permissions[each.key]
}

resource "aws_iam_instance_profile" "role" {
  for_each = toset(var.eks == null ? keys(local.needs) : [])
  name     = aws_iam_role.role[each.key].name
  role     = aws_iam_role.role[each.key].name
  tags     = var.tags
}
