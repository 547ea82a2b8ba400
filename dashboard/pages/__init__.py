"""The pages. A route gathers views and names a template; `frame` holds what every page shares."""
