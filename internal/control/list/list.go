// Package list reads a list from the API server one object at a time.
//
// A client-go List holds a whole page, and a page is limited by count alone: 500 ConfigMaps can be 500 MiB.
package list

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// What to ask for, in the header Accept.
const (
	Whole    = "application/json"
	Metadata = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
)

// Each sends a request for one page, and calls visit with each item as it arrives.
// The items of a built-in resource lack their apiVersion and kind.
func Each[T any](
	ctx context.Context, request *rest.Request, accept string, options metav1.ListOptions, visit func(*T) error,
) (page metav1.ListMeta, _ error) {
	body, err := request.SetHeader("Accept", accept).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion).Stream(ctx)
	if err != nil {
		return page, err
	}
	defer func() { _ = body.Close() }()
	decoder := json.NewDecoder(body)
	_, err = decoder.Token() // {
	for err == nil && decoder.More() {
		var key json.Token
		switch key, err = decoder.Token(); {
		case err != nil:
		case key == "metadata":
			err = decoder.Decode(&page)
		case key == "items":
			err = eachItem(decoder, visit)
		default:
			err = decoder.Decode(new(json.RawMessage))
		}
	}
	if err == nil {
		_, err = decoder.Token() // without the }, the answer was cut short
	}
	if err != nil {
		return page, fmt.Errorf("reading a list: %w", err)
	}
	return page, nil
}

func eachItem[T any](decoder *json.Decoder, visit func(*T) error) error {
	if start, err := decoder.Token(); err != nil || start == nil {
		return err
	}
	for decoder.More() {
		item := new(T)
		if err := decoder.Decode(item); err != nil {
			return err
		}
		if err := visit(item); err != nil {
			return err
		}
	}
	_, err := decoder.Token() // ]
	return err
}
