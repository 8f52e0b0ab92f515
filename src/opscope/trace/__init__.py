"""The one result: columns, nesting, aggregation and lazy event views. Nothing here needs torch."""
