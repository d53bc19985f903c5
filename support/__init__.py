"""The tested parts behind the Show Your Work notebooks."""
