"""What a check is run on: values, examples of kernels and units, random kernels and real sizes."""
