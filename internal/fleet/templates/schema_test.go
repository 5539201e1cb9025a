package templates

import (
	"testing"

	"atoll.dev/atoll/internal/host/hosttest"
)

func TestASchemaRefersOnlyToItself(t *testing.T) {
	with := func(schema string) []byte {
		return pack("inner", "", map[string][]byte{"values.schema.json": []byte(schema)})
	}
	hosttest.Must(t, checkSchemas(with(`{"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"a": {"$ref": "#/definitions/a"}}}`)))
	for _, schema := range []string{`{"anyOf": [{"$ref": "other.json"}]}`, `{"$dynamicRef": "other.json"}`, `{"$schema": "other.json"}`} {
		hosttest.WantError(t, checkSchemas(with(schema)), "other.json")
		hosttest.WantError(t, checkSchemas(pack("outer", "", map[string][]byte{"charts/inner.tgz": with(schema)})), "the schema of inner")
	}
}
