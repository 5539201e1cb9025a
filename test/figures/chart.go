package figures

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// The chart's measures, in pixels.
const (
	chartWidth  = 760
	labelWidth  = 230
	plotWidth   = 470
	barHeight   = 14
	groupGap    = 12
	legendSpace = 52
)

var colours = []string{"#1f77b4", "#e6851f", "#2ca02c", "#9467bd"}

type bar struct {
	figure  Figure
	subject string
	ratio   float64
}

func bars(tables []*Table) (all []bar) {
	for _, t := range tables {
		rows, columns := t.axes()
		for _, figure := range rows {
			for _, subject := range columns {
				if ratio, ok := t.ratio(figure, subject); ok && figure.Charted {
					all = append(all, bar{figure, subject, ratio})
				}
			}
		}
	}
	return all
}

// Chart draws the ratios of the charted figures as SVG. It is empty if there are none.
func Chart(tables []*Table) string {
	all, longest := bars(tables), 1.0
	if len(all) == 0 {
		return ""
	}
	for _, b := range all {
		longest = max(longest, b.ratio)
	}
	x := func(ratio float64) int { return labelWidth + int(ratio/longest*plotWidth) }

	var body strings.Builder
	var subjects []string
	y := legendSpace - groupGap
	for i, b := range all {
		if !slices.Contains(subjects, b.subject) {
			left := labelWidth + 170*len(subjects)
			fmt.Fprintf(&body, `<rect x="%d" y="8" width="12" height="12" fill="%s"/><text x="%d" y="18">%s</text>`+"\n",
				left, colours[len(subjects)%len(colours)], left+16, html.EscapeString(b.subject))
			subjects = append(subjects, b.subject)
		}
		if i == 0 || all[i-1].figure != b.figure {
			y += groupGap
			fmt.Fprintf(&body, `<text x="%d" y="%d" text-anchor="end">%s</text>`+"\n", labelWidth-8, y+barHeight, html.EscapeString(b.figure.Name))
		}
		fmt.Fprintf(&body, `<rect x="%d" y="%d" width="%d" height="%d" fill="%s"/><text x="%d" y="%d">%.2f</text>`+"\n",
			labelWidth, y, x(b.ratio)-labelWidth, barHeight-1, colours[slices.Index(subjects, b.subject)%len(colours)], x(b.ratio)+4, y+barHeight-3, b.ratio)
		y += barHeight
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
<line x1="%[3]d" x2="%[3]d" y1="%d" y2="%d" stroke="#888" stroke-dasharray="4"/><text x="%[3]d" y="%[6]d" text-anchor="middle">baseline = 1; less is better</text>
%s</svg>
`, chartWidth, y+groupGap, x(1), legendSpace-6, y+6, legendSpace-10, body.String())
}
