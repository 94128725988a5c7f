// What a client of the native API learns when it opens a stack or a queue.
#pragma once

#include <weir/options.hpp>

#include "base/descriptor.hpp"

namespace weir {

struct StackFacts {
  std::string id;
  std::string mount;
  bool is_queued = false;
  bool reads_thread = false;
  bool holds_files = false;
  uint64_t size = 0;
  uint64_t alignment = 1;
  uint64_t largest_request = 0;
  uint32_t device_queues = 1;

  static constexpr auto fields = std::tuple{
      field("id", &StackFacts::id, "Names this mount of the stack, and no later one"),
      field("mount", &StackFacts::mount, "Its name"),
      field("is_queued", &StackFacts::is_queued, "Whether it has queues"),
      field("reads_thread", &StackFacts::reads_thread, "Whether a rule looks at threads or contexts"),
      field("holds_files", &StackFacts::holds_files, "Whether it has files of its own"),
      field("size", &StackFacts::size, "Of its device, or 0"),
      field("alignment", &StackFacts::alignment, "Of offsets, sizes and addresses"),
      field("largest_request", &StackFacts::largest_request, "In bytes"),
      field("device_queues", &StackFacts::device_queues, "How many its device has"),
  };
};

struct OpenedQueue {
  uint64_t id = 0;
  Descriptor segment;
};

}  // namespace weir
