FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY cmd cmd
COPY internal internal
COPY pkg pkg
ARG VERSION=dev
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X main.release=${VERSION}" -o /graft ./cmd/graft

FROM scratch
ARG VERSION=dev
LABEL org.opencontainers.image.title="Graft" \
      org.opencontainers.image.description="A Kubernetes mutating admission webhook that looks after its own TLS" \
      org.opencontainers.image.version="${VERSION}" \
      org.opencontainers.image.licenses="Apache-2.0"
# For a policy's calls to an endpoint with a public certificate.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /graft /graft
USER 65532:65532
ENTRYPOINT ["/graft"]
CMD ["serve"]
