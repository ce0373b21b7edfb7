# nox-pipeline operator dependencies, format 1
- name: __ROOT__
  depends:
  - name: sigops::standardize
- name: sigops::center
  depends:
  - name: aten::mean
  - name: aten::sub
- name: sigops::clip
  depends:
  - name: aten::clamp_min
- name: sigops::downsample
  depends:
  - name: aten::clone
  - name: aten::slice
  - name: sigops::smooth
- name: sigops::energy
  depends:
  - name: aten::mul
  - name: aten::sum
- name: sigops::limit
  depends:
  - name: aten::clamp_max
- name: sigops::normalize
  depends:
  - name: aten::add
  - name: aten::div
  - name: sigops::rms
- name: sigops::power
  depends:
  - name: aten::mul
  - name: aten::ones_like
- name: sigops::rms
  depends:
  - name: aten::div
  - name: aten::sqrt
  - name: sigops::energy
- name: sigops::scale
  depends:
  - name: aten::contiguous
  - name: aten::empty_like
- name: sigops::smooth
  depends:
  - name: aten::add
  - name: aten::mul
  - name: aten::roll
  - name: sigops::downsample
- name: sigops::standardize
  depends:
  - name: sigops::center
  - name: sigops::normalize
