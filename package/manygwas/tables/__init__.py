"""The one reader of tables and ID lists, however they were saved."""
