// Recovery of a store whose log has been edited. An edit may set the checksums right again, which a fuzzer never would.
#include <cstring>

#include "labmods/labkvs/format.hpp"
#include "tests/fuzz/target.hpp"
#include "tests/storage/rig.hpp"

namespace weir::test {
namespace {

using labkvs::Head;

constexpr auto store = "{type: labkvs}";

struct Sample {
  Sample() {
    Disk disk{4_MiB};
    Rig rig{disk, store};
    for (int key = 0; key < 24; ++key) rig.put("key" + std::to_string(key), noise(key % 4 == 0 ? 30'000 : key, key));
    rig.apply({{"key1", std::nullopt}, {"batch", noise(20'000, 1)}});
    rig.sync();
    rig.run_for(100ms);
    image = disk.bytes;
    std::memcpy(&superblock, image.data(), sizeof superblock);
    for (size_t place = superblock.segment_size; place + sizeof(Head) < image.size(); place += 8) {
      Head head;
      std::memcpy(&head, &image[place], sizeof head);
      if (head.checksum == head.own_checksum(superblock.store_id)) records.emplace_back(place, head);
    }
  }

  std::string image;
  labkvs::Superblock superblock;
  std::vector<std::pair<size_t, Head>> records;
};

struct Edit {
  enum Part : uint8_t { head, directory, superblock, unsealed, count };

  uint8_t part;
  uint8_t record;
  uint8_t offset;
  char byte;
};

void apply(const Edit& edit, const Sample& sample, std::string& image) {
  if (edit.part % Edit::count == Edit::superblock) {
    labkvs::Superblock superblock;
    std::memcpy(&superblock, image.data(), sizeof superblock);
    reinterpret_cast<char*>(&superblock)[edit.offset % sizeof superblock] = edit.byte;
    superblock.checksum = superblock.own_checksum();
    for (const size_t place : {size_t{0}, labkvs::block_size})
      std::memcpy(&image[place], &superblock, sizeof superblock);
    return;
  }
  const auto& [place, original] = sample.records[edit.record % sample.records.size()];
  const std::span directory{&image[place + sizeof(Head) + original.body_size], original.directory_size};
  if (edit.part % Edit::count == Edit::directory && !directory.empty()) {
    directory[edit.offset % directory.size()] = edit.byte;
  } else {
    image[place + edit.offset % (edit.part % Edit::count == Edit::head ? sizeof(Head) : original.size())] = edit.byte;
  }
  if (edit.part % Edit::count == Edit::unsealed) return;
  Head head;
  std::memcpy(&head, &image[place], sizeof head);
  head.directory_checksum = labkvs::checksum_of(std::as_bytes(directory));
  head.checksum = head.own_checksum(sample.superblock.store_id);
  std::memcpy(&image[place], &head, sizeof head);
}

void recover(std::string_view input) {
  static const Sample sample;
  Disk disk{sample.image, 1};
  const bool is_inspected = input.size() % 2 == 1;
  for (Edit edit{}; input.size() >= sizeof edit; input.remove_prefix(sizeof edit)) {
    std::memcpy(&edit, input.data(), sizeof edit);
    apply(edit, sample, disk.bytes);
  }
  std::optional<Rig> rig;
  try {
    rig.emplace(disk, store, "kv::/lab", is_inspected);
  } catch (const std::runtime_error&) {
    return;
  }
  rig->contents();
  if (is_inspected || rig->put("new", "value") < 0) return;
  require(rig->get("new") == "value", "a store that took a value gives it back");
}

const Target store_log{"log", recover};

}  // namespace
}  // namespace weir::test
