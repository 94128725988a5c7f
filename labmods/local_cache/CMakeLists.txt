weir_module(local_cache INLINE changes.cc fetcher.cc index.cc local_cache.cc mappers.cc update.cc
                        SOURCES configure.cc directory.cc prefetch.cc)

# `weir cache` works on a cache with no stack.
add_library(weir_local_cache_headers INTERFACE)
weir_export_headers(weir_local_cache_headers INTERFACE)
