"""From options to stored records. The entry point is `driver.run_benchmark`."""
