// Reads all that a store holds, through the modules of its stack.
#pragma once

#include <weir/stack_environment.hpp>

#include "runtime/plan/plan.hpp"
#include "tools/weir/store/archive.hpp"

namespace weir::cli {

struct Findings {
  /// Keys, or files.
  uint64_t items = 0;
  uint64_t bytes = 0;
  std::vector<std::string> problems;
};

struct Inspection {
  LocalPort& stack;
  /// Where to save what can be read: a new archive for keys, a new directory for files. Empty for nowhere.
  std::string export_to;
  /// Is called with the findings so far, and with how much the store uses in all.
  std::function<void(const Findings& findings, uint64_t used)> progress;

  /// Sends the request as root, so that no file's permissions refuse it.
  [[nodiscard]] int64_t call(Request request, std::span<std::byte> data) const;
};

Result<Findings> inspect_keys(const Inspection& inspection);
/// Adds every key to the archive. Fails at the first damage, since the archive would not be complete.
Result<> export_keys(LocalPort& stack, ArchiveWriter& archive);
Result<Findings> inspect_files(const Inspection& inspection);

/// Opens the store in this process. Nothing is written to the device, so it may be full, failing or read-only.
Result<> read_unmounted(Plan plan, const std::function<Result<>(LocalPort& stack)>& read);

}  // namespace weir::cli
