# Build from the repository's root:
#   docker build -f examples/operator/Dockerfile -t widget:dev .
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG PACKAGE=./examples/operator/cmd
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w" -o /manager ${PACKAGE}

FROM scratch
COPY --from=build /manager /manager
USER 65532:65532
ENTRYPOINT ["/manager"]
