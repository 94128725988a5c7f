weir_module(passthrough INLINE passthrough.cc)
