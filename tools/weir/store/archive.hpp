// The file that `weir kv export` writes and `weir kv import` reads. docs/store-format.md describes it.
#pragma once

#include <cstdio>
#include <functional>
#include <weir/result.hpp>

namespace weir::cli {

class ArchiveWriter {
 public:
  /// `file` stays the caller's, and `name` is for messages.
  ArchiveWriter(std::FILE* file, std::string name);

  Result<> add(std::string_view key, std::string_view value);
  /// Without this, a reader takes the archive to be cut short.
  Result<> finish();

 private:
  [[nodiscard]] Result<> status() const;

  std::FILE* file_;
  std::string name_;
  uint64_t count_ = 0;
};

/// Passes each key and value to `visit`, and stops at the first error. Returns the number of keys.
Result<uint64_t> read_archive(std::FILE* file, const std::string& name,
                              const std::function<void(std::string key, std::string value)>& visit);

}  // namespace weir::cli
