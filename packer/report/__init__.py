"""Static pages for seeing and hearing a release. They open from disk, with no server and no network."""
