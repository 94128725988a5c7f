// Tells Weir what each of RocksDB's background threads is doing. One line in the application, and -lweir:
//
//   options.listeners.push_back(weir::rocksdb_listener());
#pragma once

#include <rocksdb/listener.h>
#include <weir/weir.h>

#include <memory>

namespace weir {

/// Sets the context to `flush`, `compaction_l0` or `compaction`. RocksDB calls each of these methods on the thread that
/// does the work.
class RocksDbListener final : public rocksdb::EventListener {
 public:
  [[nodiscard]] const char* Name() const override { return "weir"; }

  void OnFlushBegin(rocksdb::DB* /*db*/, const rocksdb::FlushJobInfo& /*job*/) override { weir_set_context("flush"); }
  void OnFlushCompleted(rocksdb::DB* /*db*/, const rocksdb::FlushJobInfo& /*job*/) override {
    weir_set_context(nullptr);
  }

  void OnCompactionBegin(rocksdb::DB* /*db*/, const rocksdb::CompactionJobInfo& job) override {
    tag(job.base_input_level);
  }
  void OnCompactionCompleted(rocksdb::DB* /*db*/, const rocksdb::CompactionJobInfo& /*job*/) override {
    weir_set_context(nullptr);
  }

  /// No context is cleared when a subcompaction ends. The first subcompaction runs on the compaction's own thread,
  /// which continues the compaction. The other subcompactions' threads exit.
  void OnSubcompactionBegin(const rocksdb::SubcompactionJobInfo& job) override { tag(job.base_input_level); }

 private:
  static void tag(int level) { weir_set_context(level == 0 ? "compaction_l0" : "compaction"); }
};

inline std::shared_ptr<rocksdb::EventListener> rocksdb_listener() { return std::make_shared<RocksDbListener>(); }

}  // namespace weir
