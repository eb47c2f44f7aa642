"""The language's functions without calls or branches, so that loops over them vectorise.

Each is written once for float32 and float64, and keeps within OpenCL's ULP limit whether or not
the compiler contracts its multiply-adds.
"""
