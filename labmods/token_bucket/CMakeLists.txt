weir_module(token_bucket INLINE bucket.cc share.cc token_bucket.cc SOURCES configure.cc)
