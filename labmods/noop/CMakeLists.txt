weir_module(noop INLINE noop.cc)
