// The memory by which a store's callers read without a request: its shared cache, and its table of callers.
#pragma once

#include <filesystem>
#include <weir/caller_table.hpp>
#include <weir/shared_cache_writer.hpp>

#include "base/descriptor.hpp"
#include "runtime/plan/allow.hpp"

namespace weir {

/// All of it only saves time, so a store goes on without any part that cannot be made.
class StoreMemory {
 public:
  /// The table is the file `table_path`, which a killed daemon may have left.
  explicit StoreMemory(std::filesystem::path table_path);
  StoreMemory(const StoreMemory&) = delete;
  ~StoreMemory();

  /// Called before the modules of `plan` start.
  void prepare_for(const Plan& plan, bool guards_table);
  /// Called under the engine's lock, once the stack has become `plan`. Replaces the cache if its readers may differ.
  void update(const Plan& plan, StateHeader& header);
  /// Ends all reads in callers. It must come before the store lets go of its device.
  void withdraw();
  void remove_table() const;

  [[nodiscard]] SharedCacheWriter* cache(Kind served) const;
  [[nodiscard]] const CallerTable* table() const;
  /// `peer` may use the stack.
  [[nodiscard]] Result<Descriptor> open(SegmentName::Part part, const Peer& peer) const;

 private:
  class Cache;
  class Table;

  std::filesystem::path table_path_;
  std::unique_ptr<Table> table_;
  std::unique_ptr<Cache> cache_;
  Kind kind_ = Kind::none;
  SharedCachePlan wanted_;
  Allowed allowed_;
};

/// The memory that this process may use: the machine's, or less if a control group limits it.
Bytes usable_memory();

}  // namespace weir
