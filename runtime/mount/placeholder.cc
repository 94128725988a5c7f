#include "runtime/mount/placeholder.hpp"

#include <sys/stat.h>

#include <cstring>
#include <weir/stack_environment.hpp>

#include "runtime/mount/placement.hpp"
#include "runtime/queues/segment_access.hpp"

namespace weir {
namespace {

template <class Create>
Result<Placeholder> make_placeholder(StackId id, const std::string& path, Create create) {
  Plan plan;
  plan.resolved_path = path;
  plan.execution = Execution::queued;
  plan.holds_files = true;
  const Placement placement;
  const std::vector<std::byte> bytes = WEIR_TRY(placement.shape_of(plan));
  Segment state = WEIR_TRY(create(SegmentName::Part::state, placement.state_size()));
  Segment shape = WEIR_TRY(create(SegmentName::Part::shape, bytes.size()));
  std::memcpy(shape.data(), bytes.data(), bytes.size());
  shape.as<Shape>().id = id;
  shape.as<Shape>().state_size = static_cast<uint32_t>(state.mapped_size());
  state.as<StateHeader>().header = {};
  state.as<StateHeader>().generation = 1;
  state.as<StateHeader>().epoch = shape.as<Shape>().epoch = 1;
  return Placeholder{std::move(state), std::move(shape)};
}

}  // namespace

Result<> Placeholder::publish(const std::filesystem::path& directory, StackId id, const std::string& path,
                              const Allowed& allowed) {
  // A client knows a store's descriptors by this directory.
  constexpr mode_t read_only = 0555;
  if (const auto liveness_directory = directory / liveness_directory_name;
      ::mkdir(liveness_directory.c_str(), read_only) == 0) {
    ::chmod(liveness_directory.c_str(), read_only);
  }
  Placeholder made = WEIR_TRY(make_placeholder(id, path, [&](SegmentName::Part part, size_t size) {
    return Segment::create(directory / SegmentName{id, part}.text(), size);
  }));
  share_segment(made.state, allowed, false);
  share_segment(made.shape, allowed, false);
  WEIR_TRY(made.state.publish());
  return made.shape.publish();
}

Result<Placeholder> Placeholder::unnamed(StackId id, const std::string& path) {
  return make_placeholder(id, path,
                          [](SegmentName::Part /*part*/, size_t size) { return Segment::create_unnamed(size); });
}

}  // namespace weir
