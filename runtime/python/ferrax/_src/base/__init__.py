"""What everything uses: dtypes, shapes, errors, options, devices and pytrees."""
