# A tag such as v0.1.0 publishes the tarballs, the Debian packages, the image and the chart.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yaml

  packages:
    runs-on: ubuntu-24.04
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - name: The tag is the version of the crates and of the chart
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -Fx "version = \"$version\"" Cargo.toml
          grep -Fx "version: $version" helm/cpucache/Chart.yaml
          grep -Fx "appVersion: $version" helm/cpucache/Chart.yaml
      - run: rustup target add aarch64-unknown-linux-gnu
      - run: packaging/build dist
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  publish:
    needs: [test, packages]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      REGISTRY: ghcr.io
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - uses: docker/setup-qemu-action@v3
      - uses: azure/setup-helm@v4
      - name: Log in
        run: |
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          echo "VERSION=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
          echo "IMAGE=$REGISTRY/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
      - name: Push an image of the same binaries
        run: |
          for arch in amd64 arm64; do
            dpkg-deb --extract dist/*_"$arch".deb "$RUNNER_TEMP/$arch"
            cp "$RUNNER_TEMP/$arch/usr/share/doc/cpucache/THIRD-PARTY-LICENSES" LICENSE-THIRD-PARTY
            docker buildx build --file docker/Dockerfile --platform "linux/$arch" --provenance=false \
              --build-context "binary=$RUNNER_TEMP/$arch/usr/bin" --tag "$IMAGE:$VERSION-$arch" --push .
          done
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION"-{amd64,arm64}
      - name: Push a chart that names that image
        run: |
          yq --inplace ".image.registry = \"$REGISTRY\" | .image.repository = \"${IMAGE#*/}\"" helm/cpucache/values.yaml
          helm package helm/cpucache --destination dist
          helm push "dist/cpucache-$VERSION.tgz" "oci://${IMAGE%/*}/charts"
      - name: Publish the release
        run: |
          (cd dist && sha256sum -- * >"$RUNNER_TEMP/SHA256SUMS")
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file CHANGELOG.md dist/* "$RUNNER_TEMP/SHA256SUMS"
