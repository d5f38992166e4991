"""The page that each curation command writes into its folder, from the report's templates."""
