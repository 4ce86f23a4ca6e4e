"""From flags to objects, and back. These are the only modules that know both."""
