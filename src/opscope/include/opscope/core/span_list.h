// One thread's spans, in 16 bytes each: faulting in fresh memory is the largest cost of recording an op.
#pragma once

#include <opscope/core/chunks.h>

#include <cstdint>
#include <limits>

namespace opscope::core {

constexpr int32_t kNone = -1;
constexpr int64_t kStillOpen = std::numeric_limits<int64_t>::min();

struct Span {
  int64_t start;
  int64_t end;
  int64_t sequence;
  int32_t signature;
  int32_t parent;
  int32_t frame;
  int32_t values;
  int32_t forward_thread;
  bool is_async;
};

class SpanList {
  struct Packed {
    uint32_t since_previous; // from the start of the span before it
    uint32_t length; // for one that did not fit, its position in `whole_`
    uint32_t signature : 24;
    uint32_t depth : 8;
    int32_t sequence : 24; // relative to `first_sequence_`
    uint32_t forward_thread : 8;
  };

  struct Details {
    int32_t frame;
    int32_t values;
  };

 public:
  // A span that has its place in the list, and may still change.
  struct Pending {
    int64_t start;
    int64_t end;
    int64_t sequence;
    int64_t previous_start;
    Packed* place;
    int32_t signature;
    int32_t forward_thread;
    uint32_t depth;
    bool is_async;
  };

  size_t size() const {
    return packed_.size();
  }

  // For every span or for none, before its `reserve`.
  [[gnu::always_inline]] void add_details(int32_t frame, int32_t values) {
    details_.append({frame, values});
  }

  [[gnu::always_inline]] void reserve(Pending& span) {
    span.place = &packed_.append({});
  }

  [[gnu::always_inline]] void start(Pending& span, int64_t now) {
    span.start = now;
    span.previous_start = std::exchange(last_start_, now);
  }

  [[gnu::always_inline]] void finish(const Pending& span) {
    const auto since_previous = static_cast<uint64_t>(span.start - span.previous_start);
    const auto length = static_cast<uint64_t>(span.end - span.start);
    const int64_t sequence = span.sequence == -1 ? kNoSequence : span.sequence - first_sequence_;
    const bool sequence_fits = span.sequence == -1 || (sequence > kNoSequence && sequence < -kNoSequence);
    const bool fits = (since_previous | length) >> 32 == 0 && sequence_fits && span.signature < kUnpacked &&
                      (span.depth | static_cast<uint32_t>(span.forward_thread)) >> 8 == 0 && !span.is_async;
    if (__builtin_expect(!fits, 0)) {
      keep_whole(span);
      return;
    }
    *span.place = {static_cast<uint32_t>(since_previous), static_cast<uint32_t>(length),
                   static_cast<uint32_t>(span.signature), span.depth,
                   static_cast<int32_t>(sequence),        static_cast<uint32_t>(span.forward_thread)};
  }

  // Visits each span in order of their starts, and leaves the list empty. All must be finished.
  template <typename Visit>
  void drain(Visit&& visit) {
    const auto rows = static_cast<int32_t>(size());
    const bool has_details = details_.size() > 0;
    Chunks<Packed>::Reader packed(packed_);
    Chunks<Details>::Reader details(details_);
    std::vector<int32_t> row_at_depth;
    int64_t previous_start = 0;
    for (int32_t row = 0; row < rows; ++row) {
      const Pending span = unpacked(packed.next(), previous_start);
      const Details more = has_details ? details.next() : Details{kNone, kNone};
      previous_start = span.start;
      if (row_at_depth.size() <= span.depth) {
        row_at_depth.resize(span.depth + 1, kNone);
      }
      row_at_depth[span.depth] = row;
      const int32_t parent = span.depth == 0 ? kNone : row_at_depth[span.depth - 1];
      visit(
          Span{
              span.start, span.end, span.sequence, span.signature, parent, more.frame, more.values,
              span.forward_thread, span.is_async});
    }
    *this = {};
  }

 private:
  static constexpr int32_t kUnpacked = (1 << 24) - 1; // as a signature
  static constexpr int64_t kNoSequence = -(1 << 23);
  static constexpr int64_t kNoneYet = -(int64_t{1} << 32);

  [[gnu::noinline]] void keep_whole(const Pending& span) {
    if (first_sequence_ == kNoneYet && span.sequence >= 0) {
      first_sequence_ = span.sequence;
    }
    whole_.push_back(span);
    *span.place = {0, static_cast<uint32_t>(whole_.size() - 1), kUnpacked, 0, 0, 0};
  }

  Pending unpacked(const Packed& packed, int64_t previous_start) const {
    if (packed.signature == kUnpacked) {
      return whole_[packed.length];
    }
    Pending span{};
    span.start = previous_start + packed.since_previous;
    span.end = span.start + packed.length;
    span.sequence = packed.sequence == kNoSequence ? -1 : first_sequence_ + packed.sequence;
    span.signature = static_cast<int32_t>(packed.signature);
    span.forward_thread = static_cast<int32_t>(packed.forward_thread);
    span.depth = packed.depth;
    return span;
  }

  Chunks<Packed> packed_;
  int64_t last_start_ = 0;
  int64_t first_sequence_ = kNoneYet;
  Chunks<Details> details_;
  std::vector<Pending> whole_;
};

} // namespace opscope::core
