package policystore

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
)

// The last good versions are stored in one ConfigMap. They are compressed, since
// they come from many ConfigMaps and that one has the same limit of 1 MiB.
const (
	versionKey    = "version"
	policiesKey   = "policies.json.gz"
	formatVersion = 1
	maxSaved      = 64 << 20
)

// readSaved returns the last good file of each policy. Absent or damaged state
// gives nil: it is rebuilt from what is in force.
func readSaved(configMap *corev1.ConfigMap) (map[string]File, error) {
	if version, _ := strconv.Atoi(configMap.Data[versionKey]); version > formatVersion {
		return nil, fmt.Errorf("ConfigMap %q has format %d, from a newer release; run that release, or delete it", configMap.Name, version)
	}
	var saved map[string]File
	reader, err := gzip.NewReader(bytes.NewReader(configMap.BinaryData[policiesKey]))
	if err != nil || json.NewDecoder(io.LimitReader(reader, maxSaved)).Decode(&saved) != nil {
		return nil, nil //nolint:nilerr // damage is repaired, not reported
	}
	return saved, nil
}

func writeSaved(configMap *corev1.ConfigMap, saved map[string]File) error {
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	if err := json.NewEncoder(writer).Encode(saved); err != nil {
		return err
	}
	if err := writer.Close(); err != nil {
		return err
	}
	configMap.Data = map[string]string{versionKey: strconv.Itoa(formatVersion)}
	configMap.BinaryData = map[string][]byte{policiesKey: compressed.Bytes()}
	return nil
}

// SameFile reports whether two files have the same place and text.
func SameFile(a, b File) bool { return a.String() == b.String() && slices.Equal(a.Text, b.Text) }
