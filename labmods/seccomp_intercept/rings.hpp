// io_uring rings, whose entries the supervisor reads through a mapping of its own when a thread submits them.
#pragma once

#include "call.hpp"

namespace weir::supervisor {

/// How the latest rings are laid out. It lies in the memory that the standby shares.
struct RingLayouts {
  struct Entry {
    uint32_t process;
    /// 0 if only its set-up was seen, before the kernel had made it.
    ino_t inode;
    io_uring_params parameters;
  };

  uint64_t count;
  std::array<Entry, 256> entries;
};

class RingTable {
 public:
  /// With `sees_every_ring` false, a ring that was never announced is one that the interposer charges.
  RingTable(RingLayouts& layouts, bool sees_every_ring) : layouts_{layouts}, sees_every_ring_{sees_every_ring} {}

  Reply serve(Call& call);
  /// A mapping keeps a ring and its files alive after the program has closed it, so none is kept for long.
  void release_idle_since(Instant time);

 private:
  struct Ring;

  Reply set_up(Call& call);
  Reply enter(Call& call);
  void note_registration(Call& call);
  void note_resize(Call& call);
  void add_layout(const RingLayouts::Entry& entry);
  std::optional<io_uring_params> layout_of(Task& task, int descriptor, ino_t inode);
  std::shared_ptr<Ring> find(Task& task, int descriptor, bool is_index);

  std::mutex mutex_;
  RingLayouts& layouts_;
  bool sees_every_ring_;
  std::map<ino_t, std::shared_ptr<Ring>> rings_;
};

}  // namespace weir::supervisor
