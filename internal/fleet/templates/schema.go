package templates

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	chart "helm.sh/helm/v4/pkg/chart/v2"

	"atoll.dev/atoll/internal/addons/charts"
)

// The validator has these drafts built in.
var knownDraft = regexp.MustCompile(`^https?://json-schema\.org/(schema|draft-0[467]/schema|draft/20(19-09|20-12)/schema)#?$`)

// checkSchemas refuses a reference to another document, which Helm would fetch from the manager's disk or network.
func checkSchemas(archive []byte) error {
	top, err := charts.Load(archive)
	for all := []*chart.Chart{top}; err == nil && len(all) > 0; all = append(all[1:], all[0].Dependencies()...) {
		var schema any
		if len(all[0].Schema) > 0 {
			err = json.Unmarshal(all[0].Schema, &schema)
		}
		if outside := outsideReference(schema); outside != "" {
			err = fmt.Errorf("the schema of %s refers to %.100q; copy that into the schema", all[0].Name(), outside)
		}
	}
	return err
}

func outsideReference(node any) (outside string) {
	switch node := node.(type) {
	case []any:
		for _, item := range node {
			outside += outsideReference(item)
		}
	case map[string]any:
		for key, value := range node {
			switch text, isText := value.(string); {
			case !isText:
				outside += outsideReference(value)
			case key == "$schema" && !knownDraft.MatchString(text), strings.HasPrefix(key, "$") && strings.HasSuffix(strings.ToLower(key), "ref") && !strings.HasPrefix(text, "#"):
				return text
			}
		}
	}
	return outside
}
