#include "shardkit/tools/cli/checkpoint/drawing.h"

#include <algorithm>
#include <cstddef>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/plan/traffic.h"
#include "shardkit/shard/spec/tiling.h"

namespace shardkit::cli {
namespace {

using internal::Tile;
using internal::Tiling;
using Grid = Drawing::Grid;

constexpr size_t kMaxPiecesPerSide = 64;

// The dimensions down and across, or -1. Those that are cut are preferred.
std::pair<int, int> ChooseDims(const Move& move) {
  const Shape& shape = move.from.shape();
  std::set<int> dims;
  for (int dim = 0; dim < shape.ndim() && dims.size() < 2; ++dim) {
    for (const Layout* layout : {&move.from, &move.to}) {
      for (const Tile& tile : layout->tiling().tiles) {
        if (tile.box.offsets[dim] > 0) dims.insert(dim);
      }
    }
  }
  for (int dim = 0; dim < shape.ndim() && dims.size() < 2; ++dim)
    dims.insert(dim);
  return {dims.empty() ? -1 : *dims.begin(),
          dims.size() < 2 ? -1 : *dims.rbegin()};
}

std::vector<int64_t> CutsOf(const Tiling& tiling, int dim) {
  if (dim < 0) return {0, 1};
  std::set<int64_t> cuts = {tiling.shape[dim]};
  for (const Tile& tile : tiling.tiles) cuts.insert(tile.box.offsets[dim]);
  return {cuts.begin(), cuts.end()};
}

Grid::Cell CellAt(const Tiling& tiling, const Box& element) {
  const auto tile = std::find_if(
      tiling.tiles.begin(), tiling.tiles.end(),
      [&](const Tile& each) { return internal::Overlaps(each.box, element); });
  const auto holders = tiling.HoldersOf(*tile);
  Grid::Cell cell = {"", holders.front().rank.value()};
  for (size_t i = 0; i < holders.size(); ++i) {
    const char* separator = i == 0 ? "" : i % tiling.addends == 0 ? "," : "+";
    absl::StrAppend(&cell.holders, separator, holders[i].rank.value());
  }
  return cell;
}

absl::StatusOr<Grid> MakeGrid(const Tiling& tiling, std::pair<int, int> dims,
                              std::string title) {
  Grid grid = {std::move(title),
               CutsOf(tiling, dims.first),
               CutsOf(tiling, dims.second),
               {}};
  if (std::max(grid.row_cuts.size(), grid.column_cuts.size()) >
      kMaxPiecesPerSide + 1) {
    return internal::Invalid("cannot draw more than ", kMaxPiecesPerSide,
                             " pieces along a dimension");
  }
  Box element = {Dims(tiling.shape.ndim(), 0), Dims(tiling.shape.ndim(), 1)};
  for (size_t row = 0; row + 1 < grid.row_cuts.size(); ++row) {
    grid.cells.emplace_back();
    for (size_t column = 0; column + 1 < grid.column_cuts.size(); ++column) {
      if (dims.first >= 0) element.offsets[dims.first] = grid.row_cuts[row];
      if (dims.second >= 0)
        element.offsets[dims.second] = grid.column_cuts[column];
      grid.cells.back().push_back(CellAt(tiling, element));
    }
  }
  return grid;
}

absl::Status AddTraffic(const Move& move, Drawing& drawing) {
  std::set<GlobalRank> ranks;
  for (const Layout* layout : {&move.from, &move.to}) {
    for (const auto& local : layout->tiling().locals) ranks.insert(local.rank);
  }
  Table& table = drawing.traffic;
  table.push_back({""});
  for (const GlobalRank rank : ranks)
    table[0].push_back(absl::StrCat("to ", rank.value()));
  int64_t sent = 0;
  int64_t kept = 0;
  for (const GlobalRank rank : ranks) {
    SHARDKIT_ASSIGN_OR_RETURN(Traffic traffic, TrafficOf({move}, rank));
    if (__builtin_add_overflow(sent, traffic.total_sent(), &sent) ||
        __builtin_add_overflow(kept, traffic.copied, &kept)) {
      return absl::OutOfRangeError(
          "the ranks would send or copy 8 EiB or more, which is too many to "
          "count");
    }
    traffic.sent[rank] = traffic.copied;
    table.push_back({absl::StrCat("from ", rank.value())});
    for (const GlobalRank peer : ranks) {
      const int64_t bytes = traffic.sent[peer];
      const std::string amount = FormatBytes(bytes);
      table.back().push_back(bytes == 0     ? "-"
                             : peer == rank ? "(" + amount + ")"
                                            : amount);
    }
  }
  drawing.summary = absl::StrCat(FormatBytes(sent), " moves between ranks; ",
                                 FormatBytes(kept), " is copied within them");
  return absl::OkStatus();
}

std::string GridText(const Grid& grid) {
  const int margin =
      static_cast<int>(absl::StrCat(grid.row_cuts.back()).size()) + 2;
  size_t width =
      std::max<size_t>(absl::StrCat(grid.column_cuts.back()).size(), 3);
  for (const auto& row : grid.cells) {
    for (const Grid::Cell& cell : row)
      width = std::max(width, cell.holders.size());
  }
  const int cell_width = static_cast<int>(width);
  std::string text =
      absl::StrCat(grid.title, "\n", std::string(margin + 1, ' '));
  std::string rule = "+";
  for (size_t i = 0; i + 1 < grid.column_cuts.size(); ++i) {
    absl::StrAppendFormat(&text, "%-*d", cell_width + 3, grid.column_cuts[i]);
    absl::StrAppend(&rule, std::string(width + 2, '-'), "+");
  }
  absl::StrAppend(&text, grid.column_cuts.back(), "\n");
  for (size_t row = 0; row < grid.row_cuts.size(); ++row) {
    absl::StrAppendFormat(&text, "%*d %s\n", margin, grid.row_cuts[row], rule);
    if (row == grid.cells.size()) break;
    text.append(margin + 1, ' ');
    for (const Grid::Cell& cell : grid.cells[row]) {
      absl::StrAppendFormat(&text, "| %-*s ", cell_width, cell.holders);
    }
    text += "|\n";
  }
  return text;
}

// Collects SVG elements, and the size that they need.
class Canvas {
 public:
  static constexpr int kCharacter = 8;
  static constexpr int kLine = 22;

  // `anchor` is "start", "middle" or "end".
  void Text(int x, int y, const std::string& text,
            const char* anchor = "start") {
    absl::StrAppendFormat(
        &body_, "<text x=\"%d\" y=\"%d\" text-anchor=\"%s\">%s</text>\n", x,
        y + 4, anchor,
        absl::StrReplaceAll(text, {{"&", "&amp;"}, {"<", "&lt;"}}));
    width_ = std::max(width_, x + WidthOf(text));
    height_ = std::max(height_, y + kLine);
  }

  // Each rank has a colour.
  void Cell(int x, int y, int width, int height, const Grid::Cell& cell) {
    constexpr const char* kColours[] = {"#a6cee3", "#fdbf6f", "#b2df8a",
                                        "#fb9a99", "#cab2d6", "#ffffb3",
                                        "#8dd3c7", "#d9d9d9"};
    absl::StrAppendFormat(
        &body_,
        "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" fill=\"%s\" "
        "stroke=\"#333\"/>\n",
        x, y, width, height, kColours[cell.first_holder % std::size(kColours)]);
    Text(x + width / 2, y + height / 2, cell.holders, "middle");
  }

  static int WidthOf(const std::string& text) {
    return static_cast<int>(text.size() + 2) * kCharacter;
  }
  int width() const { return width_; }
  int height() const { return height_; }

  std::string Finish() const {
    return absl::StrFormat(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
        "font-family=\"monospace\" font-size=\"13\">\n"
        "<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n%s</svg>\n",
        width_, height_, body_);
  }

 private:
  std::string body_;
  int width_ = 0;
  int height_ = 0;
};

// Where the cuts fall: to scale, except that no cell is smaller than `least`.
std::vector<int> Positions(const std::vector<int64_t>& cuts, int start,
                           int least) {
  constexpr double kSide = 240;
  std::vector<int> positions = {start};
  for (size_t i = 1; i < cuts.size(); ++i) {
    const double part = static_cast<double>(cuts[i] - cuts[i - 1]) /
                        static_cast<double>(cuts.back());
    positions.push_back(positions.back() +
                        std::max(least, static_cast<int>(part * kSide)));
  }
  return positions;
}

void DrawGrid(const Grid& grid, int left, int top, Canvas& canvas) {
  canvas.Text(left, top, grid.title);
  int least = Canvas::WidthOf(absl::StrCat(grid.column_cuts.back()));
  for (const auto& row : grid.cells) {
    for (const Grid::Cell& cell : row)
      least = std::max(least, Canvas::WidthOf(cell.holders));
  }
  const std::vector<int> xs = Positions(
      grid.column_cuts,
      left + Canvas::WidthOf(absl::StrCat(grid.row_cuts.back())), least);
  const std::vector<int> ys =
      Positions(grid.row_cuts, top + 2 * Canvas::kLine, Canvas::kLine);
  for (size_t i = 0; i < xs.size(); ++i) {
    canvas.Text(xs[i], ys[0] - 14, absl::StrCat(grid.column_cuts[i]), "middle");
  }
  for (size_t i = 0; i < ys.size(); ++i) {
    canvas.Text(xs[0] - Canvas::kCharacter, ys[i],
                absl::StrCat(grid.row_cuts[i]), "end");
  }
  for (size_t row = 0; row + 1 < ys.size(); ++row) {
    for (size_t column = 0; column + 1 < xs.size(); ++column) {
      canvas.Cell(xs[column], ys[row], xs[column + 1] - xs[column],
                  ys[row + 1] - ys[row], grid.cells[row][column]);
    }
  }
}

}  // namespace

absl::StatusOr<Drawing> Drawing::Create(const Move& move,
                                        const std::string& from_title,
                                        const std::string& to_title) {
  const Shape& shape = move.from.shape();
  if (shape.num_elements() == 0)
    return internal::Invalid("an empty tensor has nothing to draw");
  const std::pair<int, int> dims = ChooseDims(move);
  Drawing drawing;
  drawing.title = absl::StrCat(DTypeName(move.dtype), shape.ToString());
  if (shape.ndim() > 2) {
    absl::StrAppend(&drawing.title, ", with dimension ", dims.first,
                    " down and ", dims.second,
                    " across, at index 0 of the others");
  }
  SHARDKIT_ASSIGN_OR_RETURN(
      drawing.from, MakeGrid(move.from.tiling(), dims, "from " + from_title));
  SHARDKIT_ASSIGN_OR_RETURN(drawing.to,
                            MakeGrid(move.to.tiling(), dims, "to " + to_title));
  SHARDKIT_RETURN_IF_ERROR(AddTraffic(move, drawing));
  return drawing;
}

std::string Drawing::ToText() const {
  return absl::StrCat(title, "\n\n", GridText(from), "\n", GridText(to), "\n",
                      FormatTable(traffic), "\n", summary, "\n");
}

std::string Drawing::ToSvg() const {
  constexpr int kLeft = 16;
  constexpr int kColumn = 14 * Canvas::kCharacter;
  Canvas canvas;
  DrawGrid(from, kLeft, 2 * Canvas::kLine, canvas);
  DrawGrid(to, canvas.width() + kLeft, 2 * Canvas::kLine, canvas);
  canvas.Text(kLeft, Canvas::kLine / 2 + 4, title);
  int y = canvas.height() + Canvas::kLine / 2;
  for (const auto& row : traffic) {
    int x = kLeft;
    for (const std::string& cell : row)
      canvas.Text(std::exchange(x, x + kColumn), y, cell);
    y += Canvas::kLine;
  }
  canvas.Text(kLeft, y + Canvas::kLine / 2, summary);
  return canvas.Finish();
}

}  // namespace shardkit::cli
