// An open store, and the requests that it serves.
#pragma once

#include <weir/completions.hpp>
#include <weir/key_value.hpp>

#include "compactor.hpp"
#include "health.hpp"
#include "published.hpp"
#include "reads.hpp"
#include "snapshots.hpp"

namespace weir::labkvs {

class Store {
 public:
  /// Grows the store first, if its device has more room.
  static Task<Result<std::unique_ptr<Store>>> open(Executor& executor, bool may_format);
  Store(Executor& executor, const Superblock& superblock, const kv::Usage& findings);

  Verdict submit(Request& request);
  Task<int64_t> stop();

  /// How long a write may stay unsynced.
  Duration sync_after{};

 private:
  /// The bytes that a batch appends, and the most that the batch adds to the store's used space.
  struct Demand {
    uint64_t bytes = 0;
    uint64_t most_growth = 0;
    bool erases = false;
  };

  static Task<Result<std::unique_ptr<Store>>> open_as_it_is(Executor& executor, kv::Usage findings);
  Task<Result<>> recover();
  Task<int64_t> write_tail_out();

  /// `snapshot` is null for the present contents.
  Verdict get(Request& request, const Snapshot* snapshot);
  Task<int64_t> read_and_publish(Request& request, Item& item);
  Task<int64_t> read_value(Request& request, Item& item, uint64_t offset, std::span<std::byte> room);
  Task<int64_t> read_run(const Request& cause, std::span<const Piece> pieces, uint64_t size, uint64_t skipped,
                         std::span<std::byte> room);
  [[nodiscard]] int64_t list(const Request& request, const Snapshot* snapshot) const;
  int64_t report(const Request& request);

  Task<int64_t> change(Request& request);
  Task<int64_t> apply(const Request& request, std::span<const kv::Change> changes);
  Task<int64_t> await_room(const Demand& demand);
  [[nodiscard]] Demand demand_of(std::span<const kv::Change> changes) const;
  [[nodiscard]] bool fits(std::span<const kv::Change> changes, const Demand& demand) const;
  Task<int64_t> append(const Request& request, std::span<const kv::Change> changes);
  [[nodiscard]] bool waits_for_device() const { return !tail_.is_lasting() && device_.identity != 0; }

  Task<int64_t> sync();
  void note_activity();
  Task<int64_t> flush();

  Executor& executor_;
  Superblock superblock_;
  kv::Usage findings_;
  Geometry device_;
  bool is_read_only_;
  Tail tail_;
  /// The data that the device lacks, if the store is read-only and so cannot write its tail out.
  std::vector<Tail::Unwritten> overlaid_;
  Reads reads_{executor_};
  PublishedValues published_{executor_.environment()};
  std::vector<Segment> segments_;
  std::optional<Contents> contents_;
  std::optional<Snapshots> snapshots_;
  std::optional<Log> log_;
  std::optional<Compactor> compactor_;
  /// Empty if the store is read-only.
  std::optional<HealthMonitor> health_;

  /// A request's `details` are the epoch and the position of its batch's last record.
  CompletionTable completions_;
  TaskMutex writer_;
  /// The entries of the current batch.
  std::vector<std::pair<Entry, std::string_view>> entries_;

  Timer flush_timer_;
  Timer sync_timer_;
  size_t timer_tasks_ = 0;
  Signal timer_task_ended_;
};

}  // namespace weir::labkvs
